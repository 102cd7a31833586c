windlass_tests(gpu windlass_gpu)
