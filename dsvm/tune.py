import os, collections


class T:
    core = 1023
    room = 0.2
    negl = 0.1
    leaf = 64
    anchor = 0.5
    cellshare = 0
    whole = 1.6
    most = 4095
    core2 = 2047
    jitter = 0
    inner = 0.1
    cell = 1023
    near = 0.5
    cellfloor = 1
    cellinner = 0.05
    percall = 30
    small = 2048
    first = 8192
    firstlocal = 20000
    grow = 2.0
    viol = 1.5
    slack = 0.2
    base = 512
    power = 1.0
    shrink = 0.5
    shrinkfloor = 0.05
    ratio = 0.1
    final = 0.5
    fix = 1
    dshrink = 0.5
    spreadfix = 0
    sweeps = 2
    dealgap = 0.03
    deals = 8
    d0 = 0.1
    dmin = 0.02
    dealrows = 4096
    dealfar = 12000
    poor = 0.7
    verbose = 0
    groups = 0
    C = collections.Counter()

    @classmethod
    def count(c, k, v):
        c.C[k] += v


for kv in os.environ.get("TT", "").split():
    k, v = kv.split("=")
    setattr(T, k, eval(v))
