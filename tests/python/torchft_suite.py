"""Started by scripts/test-torchft."""

import sys

import pytest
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

    process_group_test.AllCollectivesTest = AllCollectivesTest
    selection = ["-k", "not baby and not nccl"]
    sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", process_group_test.__file__, *selection, *sys.argv[1:]]))
