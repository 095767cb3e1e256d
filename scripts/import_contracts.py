"""A contract for import-linter, whose own `acyclic_siblings` misses a cycle between a package and its modules."""

from graphlib import CycleError, TopologicalSorter
from typing import Any, override

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, output


class AcyclicModulesContract(Contract):
    """No module imports itself through any chain of imports, including those in functions or under `TYPE_CHECKING`."""

    @override
    def check(self, graph: ImportGraph, verbose: bool, **options: Any) -> ContractCheck:
        imports = {module: graph.find_modules_directly_imported_by(module) for module in sorted(graph.modules)}
        try:
            TopologicalSorter(imports).prepare()
        except CycleError as error:
            return ContractCheck(kept=False, metadata={"cycle": error.args[1][::-1]})
        return ContractCheck(kept=True)

    @override
    def render_broken_contract(self, check: ContractCheck) -> None:
        output.print_error(" -> ".join(check.metadata["cycle"]))
