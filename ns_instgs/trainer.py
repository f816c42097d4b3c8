"""The name that runs of 0.2.0 hold in their `config.yml`."""

from ns_splat.host.trainer import JobTrainer

InstgsTrainer = JobTrainer
