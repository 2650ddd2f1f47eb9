from stats import mean


def test_fractions_are_kept():
    assert mean([1, 1, 2, 3]) == 1.75


def test_negative_values():
    assert mean([-1, -2]) == -1.5
