"""Of a command line, only fixed words are kept."""

from fleetpack.model.commands import known_words

EVERY_SIGN = (
    "code-server; ray  start --redis-password hunter2; deepspeed --num_nodes 2; "
    "vllm --gpu_memory_utilization 0.9; sglang --mem-fraction-static 0.8"
)


def test_the_kept_words_hold_nothing_of_the_users_and_read_back_the_same():
    words = known_words(EVERY_SIGN)
    assert len(words) == 7
    assert "hunter2" not in " ".join(words)
    assert known_words(" ".join(words)) == words
