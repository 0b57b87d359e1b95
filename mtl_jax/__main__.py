import sys

from mtl_jax.cli import main

sys.exit(main())
