"""Spreads a batch over the worker processes of a Dask cluster. Needs `dask[distributed]`.

python examples/dask_cluster.py MODEL

For several machines, give `Client` the address of their scheduler instead of a local cluster.
"""

import sys

import numpy as np
from distributed import Client, LocalCluster

import armnn_py as ann


def infer(x: np.ndarray, model: ann.Model) -> np.ndarray:
    return model(x)


def main(model_path: str) -> None:
    model = ann.load(model_path, threads=1)  # the cluster supplies the parallelism
    (spec,) = model.inputs
    shape = [size or 1 for size in spec.shape]
    batch = list(np.random.default_rng(0).uniform(0, 100, (16, *shape)).astype(spec.dtype))

    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        remote = client.scatter(model, broadcast=True, hash=False)  # pickled once, loaded once a worker
        results = client.gather(client.map(infer, batch, model=remote))

    same = all(np.allclose(y, model(x), atol=1e-6) for x, y in zip(batch, results, strict=True))
    print(f"{len(results)} results from the cluster; the same as here: {same}")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
