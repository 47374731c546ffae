"""An HPL run rated by the EE HPC Working Group's power measurement methodology."""
