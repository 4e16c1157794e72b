from tegula.backend import *  # noqa: F403
