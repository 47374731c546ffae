-- A store as the first release wrote it. Every later release must open it, so never edit this.
PRAGMA user_version = 1;
CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    host TEXT NOT NULL,
    command TEXT,
    exit_status INTEGER,
    slurm_job_id TEXT,
    slurm_job_name TEXT,
    slurm_nodes INTEGER,
    slurm_tasks INTEGER,
    slurm_cpus_on_node INTEGER,
    details TEXT NOT NULL,
    reading TEXT NOT NULL,
    traces TEXT NOT NULL
);
INSERT INTO runs VALUES (
    7, 'run', './solver -n 3', 'n042', '["./solver", "-n", "3"]', 0, '4711', 'flow', 1, 8, 64, '{}',
    '{"energy_j": 600.0, "uncertainty_j": 74.0, "low_j": 530.0, "high_j": 674.0,
      "origin": "measured", "job_energy_j": 600.0, "job_energy_origin": "estimated",
      "time_s": 2.0, "mean_power_w": 300.0, "started_at_s": 1700000000.0, "complete": true,
      "parts": [{"name": "gpu-0", "origin": "measured", "energy_j": 600.0, "low_j": 530.0,
                 "high_j": 674.0, "job_energy_j": 600.0, "source": "nvml", "covers": "the board",
                 "shared": false, "details": {"uuid": "GPU-1"}, "uncertainty_j": 74.0}],
      "not_covered": [{"name": "memory", "reason": "no counter"}], "warnings": [], "remedies": []}',
    '[{"time_s": [1.0, 2.0], "power_w": [250.0, 350.0]}]'
);
