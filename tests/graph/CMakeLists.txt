windlass_tests(graph windlass_graph)
