"""Everything that the scheduler keeps, as flat tables.

A unit is a node or, where jobs share nodes, a CPU. Ledgers count in whole numbers, watts
included, so that what is booked and released cancels exactly.
"""

from perwatt.runtime.records import Float32, Int8, Int32, Rows

RECORDED, FCFS, EASY, CONSERVATIVE = range(4)  # in the order of `options.Policy`
BY_AGE, BY_RANK, BY_SHARE = range(3)
# A job is WAITING in the queue's index, then at the FRONT if it holds a reservation. One that
# fits under no limit to come is PARKED.
UNSEEN, WAITING, FRONT, PARKED, BOOTING, RUNNING, DONE = range(7)
ON_CPU, ON_GPU, FIRST_FREE, EARLIEST_END, LEAST_EDP = range(5)  # and of `options.Placement`
FINISHED, PAUSED, NEEDS_STEPS = range(3)

NONE = -1
WATT_BANDS = 8  # bins for each group
LIMIT_BANDS = 24  # of requested time, each twice as long as the last
STAIRS = 8


class Job:
    submit: float
    run: float  # at full speed; only the end of the job depends on it
    limit: float
    watts: float  # the real draw; the scheduler learns it when the job ends
    guess: float  # watts to plan with, given no history; afterwards, those that were planned
    start: float
    end: float
    energy: float
    units: Int32
    rank: Int32  # its place in the queue's order, after its account's
    account: Int32  # under fair share, its user; otherwise 0
    group: Int32
    kin: Int32  # its row in `habits`, or NONE
    ticket: Int32  # once it is DONE, a later job such that all between are DONE too
    state: Int8
    learned: Int8  # whether to predict its watts from earlier jobs
    teaches: Int8  # whether its watts were measured
    requeues: Int8


class Ticket:
    """A job between its submission and its end."""

    job: int
    route: int
    units: float
    extra: float  # planned watts above idle, in a ledger's quanta
    blind: int  # whether `extra` was priced with no history to go by
    length: float  # planned seconds...
    boot: float  # ...of which these are for waking its nodes
    reserved: float  # its promised start
    guard: float  # how long before that its share is kept clear
    let_down: int  # whether its promise fell due and was withdrawn
    misses: int  # windows lost in that way
    booked_until: float
    late: int  # whether it has outlasted its booking
    bin: int
    older: int  # running jobs are linked in order of start, and waiting ones by account
    newer: int
    base_w: float  # the part of its draw that throttling leaves alone
    dynamic_w: float
    began: float
    effort_before: float  # `State.effort` when it began
    done: float  # seconds of work, as of `State.work` == `done_at`
    done_at: float
    slowdown: float  # by its neighbours
    host: int
    neighbour: int  # the next task on its host


class Step:
    """A change in a ledger: a node of a treap, in order of time."""

    key: float
    delta: float
    total: float  # of the subtree
    low: float  # the extremes of the subtree's running total
    high: float
    left: int
    right: int
    up: int


class Entry:
    """A waiting job: a node of a treap, in order of rank."""

    key: float
    units: float
    extra: float
    length: float
    least_units: float  # in the subtree
    least_extra: float
    least_length: float
    left: int
    right: int
    up: int


class Ledger:
    """How much of one resource is free, now and at every later time."""

    level: float  # now
    due: float  # no step comes earlier
    least: float  # the lowest that its limit ever is
    head: int
    stairs: int  # how many of its coming lows are known


class Stair:
    time: float
    level: float


class Claim:
    """What a job on some route takes from one ledger."""

    ledger: int
    per_unit: float
    per_extra: float


class Route:
    """The ledgers that one kind of job draws on."""

    pool: int
    lane: int
    device: int  # ON_CPU or ON_GPU for a task that could use either, otherwise NONE
    first_claim: int
    end_claim: int


class Lane:
    """Jobs that line up behind one another: those of a partition, or of its GPUs."""

    waiting: int
    front: int
    oldest: int  # no earlier job is waiting


class Group:
    """Jobs of one route and of like size."""

    route: int
    on_gpu: int  # the group that a task joins if it is sent to a GPU


class Account:
    usage: float  # node-seconds, fading
    nodes: float  # in use
    updated: float
    ranked_usage: float  # the usage that its jobs are ranked by
    handicap: float  # which adds this to their ranks
    newest: int  # of its waiting jobs


class Habit:
    """The watts a unit of jobs that have ended, with the older ones fading."""

    mean: float
    variance: float
    weight: float
    parent: int  # a wider habit, or NONE


class Pool:
    """The nodes of one partition. Watts are for one unit."""

    units_per_node: float
    idle_w: float
    peak_w: float
    sleep_w: float
    boot_w: float
    powered: float
    busy: float
    asleep: float
    first_rest: int  # its ring in `State.rests`
    ring: int
    oldest_rest: int
    rest_count: int


class Rest:
    """Units that have been idle since one moment."""

    since: float
    units: float


class Period:
    """A stretch over which no limit changes."""

    start: float
    cap_w: float  # on the nodes
    sheds: int  # whether idle nodes may be switched off to meet it


class News:
    """A step in a limit, and when the scheduler hears of it."""

    heard: float
    time: float
    delta: float
    ledger: int


class Due:
    """An entry in a heap."""

    time: float
    job: int
    ticket: int


class Task:
    gpu_speedup: Float32
    memory_share: Float32
    pcie_share: Float32


class Host:
    """A node, as the tasks on it see it."""

    memory: float  # the sums of their shares
    pcie: float
    on_cpu: int
    on_gpu: int
    first: int


class Device:
    """All the CPU slots, or all the GPUs, that tasks can use."""

    per_host: int
    watts: float  # on top of a task's draw on a CPU
    tasks: int  # waiting or running
    running: int
    backlog: float  # planned seconds of those waiting, plus the planned ends of those running


class Sample:
    time: float
    watts: float  # of all nodes, until the next sample


class State:
    # Settings
    policy: int
    order: int
    depth: int  # reservations for each lane
    overdue: float
    quanta: float  # in a watt; 0 without a cap
    margin: float  # standard deviations to add to a predicted draw
    throttles: int
    least_effort: float
    clock_exponent: float
    compute_share: float
    sleep_after: float
    boot_time: float
    placement: int
    avoids_contention: int
    # Slowdown of a task's first activity by one neighbour's second
    memory_by_memory: float
    memory_by_pcie: float
    pcie_by_memory: float
    pcie_by_pcie: float

    # The workload and the machine
    jobs: Rows[Job]
    job_count: int
    tasks: Rows[Task]
    groups: Rows[Group]
    routes: Rows[Route]
    claims: Rows[Claim]
    lanes: Rows[Lane]
    lane_count: int
    pools: Rows[Pool]
    pool_count: int
    hosts: Rows[Host]
    host_count: int
    devices: Rows[Device]

    # Limits
    periods: Rows[Period]
    period_count: int
    period: int
    powered: Rows[float]  # units, for each period and pool
    news: Rows[News]
    news_count: int
    news_heard: int
    settled: float  # from here on the limits repeat...
    cycle: float  # ...within this time
    pause_at: float  # when more periods are needed

    # The future. The pools' ledgers come first. Ledger `k + ledger_count` is ledger `k` of an
    # empty machine.
    ledgers: Rows[Ledger]
    ledger_count: int
    steps: Rows[Step]
    step_count: int
    spare_step: int
    stairs: Rows[Stair]
    credit: float  # searches that replanning may still spend

    # The queue. Entry `t` belongs to ticket `t`. Before the first ticket come row 0, which is no
    # ticket, and the head of each bin.
    tickets: Rows[Ticket]
    first_ticket: int
    ticket_count: int
    spare_ticket: int
    entries: Rows[Entry]
    places_filled: Rows[int]  # where each bin is in `filled`
    filled: Rows[int]  # the bins that hold a job
    filled_count: int
    candidates: Rows[int]
    front: Rows[int]
    front_count: int
    queued: int  # waiting or at the front
    patience: float  # entries that searches may still visit beyond their allowance
    accounts: Rows[Account]
    account_count: int
    next_ranking: float
    rerankings: int  # of single jobs, so far
    habits: Rows[Habit]
    lessons: int
    lessons_priced: int
    next_doubling: int

    # The present
    now: float
    next_job: int
    room_for_jobs: int  # the tables can take the jobs before this one
    joined: int  # a job joined the queue since the last pass, and needs one
    loosened: int  # something came free since the last pass
    stale: int  # reservations have not yet moved into what came free
    shaken: int  # reservations may no longer hold
    wake: float  # the first promised start
    work: float  # a clock that runs at the jobs' speed
    lag: float
    speed: float
    effort_now: float  # the part of their dynamic power that jobs get
    effort: float  # its integral
    heap_sizes: Rows[int]
    dues: Rows[Due]  # of both heaps, interleaved
    places: Rows[int]  # of each ticket in each heap
    newest: int
    rests: Rows[Rest]
    base_w: float
    dynamic_w: float
    booting_w: float
    idle_w: float
    busy_nodes: float
    dozing_nodes: float

    # Results
    samples: Rows[Sample]
    sample_count: int
    sample_room: int
    ended: int
    closed: float  # when a job last stopped, and two totals then
    closed_idle_j: float
    closed_dozing_node_s: float
    idle_j: float
    boot_j: float
    boots: float
    busy_node_s: float
    dozing_node_s: float
    throttled_node_s: float
    lost_node_s: float
    lost_j: float
    requeues: int
