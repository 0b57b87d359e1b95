from mtl_jax.system.text_table import text_table


def test_columns_are_aligned_and_no_line_ends_in_a_space():
    rows = [["task", "score"], ["kitchen", "0.9"], ["a", ""]]
    assert text_table(rows) == "task     score\nkitchen  0.9\na"
    assert text_table(rows, right=[False, True]) == "task     score\nkitchen    0.9\na"
