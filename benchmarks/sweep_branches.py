"""The preset of n_p by n_q, with its heat maps saved as sweep.png. It takes the flags of `hrpm sweep`."""

from benchmarks.sweep_eta import run_preset

if __name__ == "__main__":
    run_preset("sweep_branches", __doc__)
