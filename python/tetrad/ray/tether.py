"""Usage: tether.py PARENT_ID PROGRAM [ARGUMENT...]

Becomes PROGRAM, which Linux then kills when the thread that started it ends. This is a program of its own because a
process with threads cannot safely run Python between fork and exec.
"""

import ctypes
import os
import signal
import sys

PR_SET_PDEATHSIG = 1


def main() -> None:
    parent, *command = sys.argv[1:]
    if ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL)) != 0:
        sys.exit("error: this system does not let a process be tied to its parent (prctl)")
    if os.getppid() != int(parent):
        sys.exit("error: the replica ended before its server began")
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"error: cannot run {command[0]!r} ({error.strerror}); `program` must be tetrad's path on each node")


if __name__ == "__main__":
    main()
