"""Who does what in a job: which server collects each rank's rows, and which ranks share a file."""

import itertools
from collections.abc import Sequence

from msgspec import Struct

from empress.tx.tree import Tree

RANKS_PER_SERVER = 128


class Plan(Struct, frozen=True):
    """Members are the clients, numbered by rank, followed by any dedicated servers."""

    job: str
    folder: bytes
    addresses: list[int]  # of each member, on the communicator that carries the messages
    servers: list[int]  # the member that is each server
    server_of: list[int]  # for each client
    file_of: list[int]  # for each client: the lowest rank among those that share its file
    group_size: int
    timeout_s: float | None = None
    background: bool = False

    @property
    def tree(self) -> Tree:
        return Tree(len(self.addresses), self.group_size)

    @property
    def clients(self) -> int:
        return len(self.server_of)


def default_servers(ranks: int) -> int:
    return -(-ranks // RANKS_PER_SERVER)


def assign(
    nodes: Sequence[int], servers: int, ranks_per_file: int | None
) -> tuple[list[int], list[int], list[int]]:
    """The first client of each server, and each client's server and file.

    A server takes whole nodes as far as it can, however the launcher placed the ranks. A file is
    shared only within one node and one server: the node's memory holds the counter that divides
    it, and the server seals it.
    """
    order = sorted(range(len(nodes)), key=nodes.__getitem__)
    first_clients, server_of, file_of = [], [0] * len(nodes), [0] * len(nodes)
    for server in range(servers):
        clients = order[len(order) * server // servers : len(order) * (server + 1) // servers]
        first_clients += clients[:1]
        for _, same_node in itertools.groupby(clients, nodes.__getitem__):
            sharing = list(same_node)
            for position, rank in enumerate(sharing):
                server_of[rank] = server
                file_of[rank] = sharing[position - position % (ranks_per_file or len(sharing))]
    return first_clients, server_of, file_of
