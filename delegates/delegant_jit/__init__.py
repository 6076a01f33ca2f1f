"""The default delegate: compiles each partition to machine code for its exact shapes."""

from delegant import Decline, Delegate, Node, Verdict


class Jit(Delegate):
    name = "jit"

    def claim(self, node: Node) -> Verdict:
        return Decline(f"{node.op} has no compiled form")
