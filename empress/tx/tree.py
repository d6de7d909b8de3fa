"""Who reports to whom."""

from dataclasses import dataclass

MAX_GROUP_SIZE = 256


@dataclass(frozen=True)
class Tree:
    """Members 0 to `size` - 1, in groups of consecutive numbers.

    The first of a group is its sub-coordinator. Those form groups in turn, up to member 0,
    the coordinator: with groups of 256, two levels serve 65,536 members.
    """

    size: int
    group_size: int = MAX_GROUP_SIZE

    def parent(self, member: int) -> int | None:
        if member == 0:
            return None
        return member - member % (self._stride(member) * self.group_size)

    def children(self, member: int) -> list[int]:
        found: list[int] = []
        stride = 1
        while stride < self.size and member % (span := stride * self.group_size) == 0:
            found += range(member + stride, min(member + span, self.size), stride)
            stride = span
        return found

    def neighbours(self, member: int) -> list[int]:
        parent = self.parent(member)
        return self.children(member) + ([] if parent is None else [parent])

    def place_in_line(self, member: int) -> int:
        """1 for the member that takes over first when its leader fails, 2 for the next..."""
        return member // self._stride(member) % self.group_size

    def depth(self) -> int:
        """How many hops the farthest vote can travel."""
        depth = 0
        while self.group_size**depth < self.size:
            depth += 1
        return depth

    def _stride(self, member: int) -> int:
        """The distance between members of the highest group that `member` belongs to."""
        stride = 1
        while member % (stride * self.group_size) == 0:
            stride *= self.group_size
        return stride
