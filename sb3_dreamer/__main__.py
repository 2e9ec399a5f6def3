"""`python -m sb3_dreamer`, which is the form that `torchrun -m` takes."""

from sb3_dreamer.cli import main

if __name__ == "__main__":
    main()
