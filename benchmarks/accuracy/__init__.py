"""Every method's error on the suite, as tables and as docs/images/accuracy.png."""


def run():
    from benchmarks.accuracy.study import run  # the tests import the suite without the plots

    run()
