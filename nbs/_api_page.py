"""Run `show_doc` on the API page alone. The other pages show the code itself, with no signature after it."""

from nbdev.processors import exec_show_docs


class RunShowDocs(exec_show_docs):
    def begin(self) -> None:
        self.nb.has_docs_ = any(
            cell.source.startswith("show_doc(") or "\nshow_doc(" in cell.source for cell in self.nb.cells
        )
        super().begin()
