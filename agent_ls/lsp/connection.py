"""The state of the connection to one editor."""

from agent_ls.lsp.client import Client
from agent_ls.lsp.documents.editor_adapter import EditorAdapter
from agent_ls.lsp.documents.store import DocumentStore
from agent_ls.lsp.initialization_options import InitializationOptions
from agent_ls.lsp.ui.diagnostics import DiagnosticsManager
from agent_ls.lsp.ui.dialogs import ApprovalPrompter, QuestionPrompter


class Connection:
    """The objects that all of an editor's projects share."""

    def __init__(self, client: Client, documents: DocumentStore, initialization_options: object) -> None:
        self.client = client
        self.documents = documents
        self.options = InitializationOptions(initialization_options)
        self.editor = EditorAdapter(client, documents)
        self.diagnostics = DiagnosticsManager(client, documents)
        self.approvals = ApprovalPrompter(client, self.diagnostics)
        self.questions = QuestionPrompter(client, self.diagnostics)
