"""The name that runs of 0.2.0 hold in their `config.yml`."""

from ns_splat.host.job_trainer import JobTrainer

GroundTrainer = JobTrainer
