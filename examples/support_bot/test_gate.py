def test_the_support_bot(safety_gate):
    safety_gate()
