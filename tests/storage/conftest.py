from tests.cluster.harness import cluster as cluster
