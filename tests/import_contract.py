"""A contract for `lint-imports`. Its own contract on cycles is about folders, and misses a package's `__init__.py`."""

from graphlib import CycleError, TopologicalSorter

from importlinter import Contract, ContractCheck, output


class AcyclicFiles(Contract):
    """Imports inside functions and those for type checking count too."""

    def check(self, graph, verbose):
        try:
            TopologicalSorter(
                {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
            ).prepare()
        except CycleError as error:
            return ContractCheck(kept=False, metadata={"circle": error.args[1]})
        return ContractCheck(kept=True)

    def render_broken_contract(self, check):
        output.print_error(" -> ".join(reversed(check.metadata["circle"])))
