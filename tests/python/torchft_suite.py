"""Started by scripts/test-torchft."""

import sys

import pytest
import torch
import torchft.process_group

from unisono.torchft import ProcessGroupUnisono

if __name__ == "__main__":
    torchft.process_group.ProcessGroupGloo = ProcessGroupUnisono
    from torchft import process_group_test

    # Gloo lacks three of the collectives, so its class leaves them out.
    class AllCollectivesTest(process_group_test.MultiPgBaseTest):
        WORLD_SIZE = 3

        def test_each(self):
            for collective in process_group_test._ALL_COLLECTIVES:
                self._run_parallel(collective)

        def test_each_with_resiliency(self):
            for collective in process_group_test._ALL_COLLECTIVES:
                self._run_with_resiliency(collective)

    class FailedGroupTest(process_group_test.MultiPgBaseTest):
        WORLD_SIZE = 2

        def test_only_the_work_raises(self):
            self.pg_pool[1].abort()
            for _ in range(3):
                work = self.pg_pool[0].allreduce([torch.ones(1)], torch.distributed.AllreduceOptions())
                for wait in (work.wait, work.get_future().wait):
                    self.assertRaisesRegex(RuntimeError, "rank 1", wait)

    process_group_test.AllCollectivesTest = AllCollectivesTest
    process_group_test.FailedGroupTest = FailedGroupTest
    selection = ["-k", "not baby and not nccl"]
    sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", process_group_test.__file__, *selection, *sys.argv[1:]]))
