import pytest
import torch

from shared_cuda import memory

CPU = torch.device("cpu")
SHAPE = (1 << 20, 8)


@pytest.fixture(autouse=True)
def no_blocks_yet():
    memory._free.clear()


def test_a_large_block_is_lent_again_only_when_its_last_view_is_gone():
    first = memory.empty(SHAPE, CPU)
    address = first.data_ptr()
    assert first.shape == SHAPE and first.dtype == torch.float32 and address % 64 == 0
    column = first[:5, 3].fill_(7)
    del first
    second = memory.empty(SHAPE, CPU).zero_()
    assert column.tolist() == [7] * 5
    del column
    assert memory.empty(SHAPE, CPU).data_ptr() == address != second.data_ptr()


def test_blocks_that_have_become_too_small_are_given_up():
    memory.empty(SHAPE, CPU)
    larger = memory.empty((2 * max(map(len, memory._free.values())),), CPU, torch.uint8)
    assert not memory._free
    del larger
    assert len(memory._free) == 1


def test_only_a_few_blocks_are_kept():
    tensors = [memory.empty(SHAPE, CPU) for _ in range(2 * memory._MOST_FREE)]
    del tensors
    assert len(memory._free) == memory._MOST_FREE
