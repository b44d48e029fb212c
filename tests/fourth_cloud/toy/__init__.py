"""An adapter for the toy cloud. It has no retry, lock, deadline or cancellation code of its own."""

from tests.fourth_cloud.toy.client import Toy
from tests.fourth_cloud.toy.kinds.volume import Volume, VolumeResult

__all__ = ["Toy", "Volume", "VolumeResult"]
