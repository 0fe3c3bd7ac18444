import pytest

from bireme_bisect.bisection.options import Options

TIMED = """
access_latency access accelerator interrupt resize glossary duration foo loss_time lossTime
error_latency bytes_per_s bytes/s memory_bandwidth memory.GBps loss-ms loss_µs ERRTime acc2sec tf1
"""
UNTIMED = """
loss val_loss valLoss MSELoss train/loss eval.accuracy top1-acc acc5 AUC f1 macroF1 f1_score bleu4
peak_memory model_size_bytes recall@10
"""


@pytest.mark.parametrize("name", TIMED.split())
def test_a_metric_with_a_word_of_time_or_no_known_word_is_a_timing(name):
    options = Options(metric=rf"{name}=loss (\S+)")
    assert options.timed and options.exclusive


@pytest.mark.parametrize("name", UNTIMED.split())
def test_a_whole_word_shows_that_a_metric_is_no_timing(name):
    options = Options(metric=name)
    assert not options.timed and not options.exclusive


def test_sharing_nodes_does_not_change_what_is_measured():
    shared, apart = Options(metric="duration", share_nodes=True), Options(share_nodes=False)
    assert (shared.timed, shared.exclusive) == (True, False)
    assert (apart.timed, apart.exclusive) == (False, True)
