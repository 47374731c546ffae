"""The tables of int64 through which Python, the tile driver and the kernels talk.

A *level* is one sweep of one time step. A *plan* describes a run and never changes. A *frame*
holds what belongs to one call.
"""

WORD_BYTES = 8

# A frame: these words, then the scalars as fp64, the buffers' addresses, and a desk for each task.
PLAN, LAUNCHER, TASK, FIRST_LEVEL, LEVEL_COUNT, PHASE, SCALARS = range(7)

# A plan: these words, then one record for each of z, y and x, then the levels.
(
    DEPTH,  # levels in one pass over memory
    CYCLE_START,  # levels from here to CYCLE_END repeat the next CYCLE_LENGTH records
    CYCLE_END,
    CYCLE_LENGTH,
    LEVEL_WORDS,
    CELL,  # elements to one unit of x
    ITEM_BYTES,
    DESKS,  # where the first task's desk is in the frame
    DESK_WORDS,
    QUEUE,  # where in a desk the ranges to prefetch start
    AHEAD,  # the cache lines to prefetch for each block of rows
    STREAMS,  # how many buffers are prefetched; their slots follow the levels
    STREAM_SLOTS,
    AXES,
) = range(14)

# An axis. All but POINTS count x in cells.
POINTS, SIZE, SKEW, PARTS, WRAPS, TILE, AXIS_WORDS = range(7)
LEVELS = AXES + 3 * AXIS_WORDS

# A level: these words, then a slot for each field written, for the source of each written
# field's rim, and for each field read. CARRIED counts the fields whose rim rows are to be copied.
KERNEL, Z_START, Z_STOP, Y_START, Y_STOP, CARRIED, SLOTS = range(7)

# A slot: where the buffer's address is in the frame, and its strides in bytes.
BUFFER, Z_STRIDE, Y_STRIDE, SLOT_WORDS = range(4)

# A desk: the address of the range that is being prefetched, the reductions as fp64, then ranges.
NEXT_RANGE, REDUCTIONS = range(2)

# A range to prefetch. The last one has no lines.
CURSOR, END, LINES, RANGE_WORDS = range(4)
