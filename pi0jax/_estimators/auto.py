from pi0jax._estimators.celisse_robin import CelisseRobin


class Auto(CelisseRobin):
    pass
