"""Calls count() of the library that it is given, in several ways. With "wait" it then reads its input."""
import ctypes
import sys
import threading

library = ctypes.CDLL(sys.argv[1])


class Café:
    def __init__(self):
        library.count()  # // @init


def by_key(item):
    library.count()  # // @key
    return item


def produce():
    yield sorted([1], key=by_key)  # // @yield


def work():
    list(produce())  # // @work


Café()  # // @module
thread = threading.Thread(target=work)
thread.start()
thread.join()
if "wait" in sys.argv:
    print("waiting", flush=True)
    sys.stdin.read()  # // @wait
