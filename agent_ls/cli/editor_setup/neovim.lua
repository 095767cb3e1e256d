vim.lsp.config("agent-ls", {
  cmd = { "agent-ls", "--stdio" },
  root_dir = function(buffer, on_root)
    if vim.bo[buffer].buftype ~= "" then return end
    local client = vim.lsp.get_clients({ name = "agent-ls" })[1]
    on_root(vim.fs.root(buffer, ".git") or client and client.root_dir or vim.fn.getcwd())
  end,
  handlers = { -- Chat and diff documents are outside the project: attach to them here, and never save them.
    ["window/showDocument"] = function(_, params, context)
      local buffer = vim.uri_to_bufnr(params.uri)
      vim.bo[buffer].buftype, vim.bo[buffer].swapfile = "nowrite", false
      vim.fn.bufload(buffer)
      vim.lsp.buf_attach_client(buffer, context.client_id)
      local window = vim.fn.win_findbuf(buffer)[1] or vim.api.nvim_open_win(buffer, false, { split = "right" })
      if params.selection then pcall(vim.api.nvim_win_set_cursor, window, { params.selection.start.line + 1, 0 }) end
      if params.takeFocus then vim.api.nvim_set_current_win(window) end
      return { success = true }
    end,
  },
})
vim.lsp.enable("agent-ls")

-- Neovim does not display LSP progress by default.
vim.api.nvim_create_autocmd("LspProgress", { pattern = { "begin", "report" }, callback = function(event)
  local progress = event.data.params.value
  if progress.title == "agent-ls" then vim.api.nvim_echo({ { "agent-ls: " .. progress.message } }, false, {}) end
end })

local function execute_command(command, argument)
  local function get_client(buffer) return vim.lsp.get_clients({ name = "agent-ls", bufnr = buffer })[1] end
  if not vim.wait(5000, get_client) then return vim.notify("agent-ls is not running. Open a file first.") end
  local client = get_client(0) or get_client()
  client:exec_cmd({ command = "agent-ls." .. command, arguments = { argument } })
end

-- Example: `:Agent add a docstring`. With a range, it also sends the diagnostics on those lines.
vim.api.nvim_create_user_command("Agent", function(opts)
  local request = { prompt = opts.args, uri = vim.uri_from_bufnr(0) }
  if opts.range > 0 then
    request.range = { start = { line = opts.line1 - 1, character = 0 }, ["end"] = { line = opts.line2, character = 0 } }
    local function is_selected(item) return opts.line1 - 1 <= item.lnum and item.lnum < opts.line2 end
    request.diagnostics = vim.lsp.diagnostic.from(vim.tbl_filter(is_selected, vim.diagnostic.get(0)))
  end
  execute_command("ask", request)
end, { nargs = "+", range = true })

-- Examples: `:AgentDo undo`, `:AgentDo deny use pathlib instead`
vim.api.nvim_create_user_command("AgentDo", function(opts)
  execute_command(opts.fargs[1], opts.args:match("^%S+%s+(.+)"))
end, { nargs = "+" })

vim.keymap.set({ "n", "x" }, "<leader>aa", ":Agent ", { desc = "agent-ls: ask" })
vim.keymap.set("n", "<leader>af", ":.Agent Fix these diagnostics.<CR>", { desc = "agent-ls: fix this line" })
local commands = { y = "approve", n = "deny", c = "cancel", u = "undo", d = "diff", o = "chat", s = "send" }
for key, command in pairs(commands) do
  vim.keymap.set("n", "<leader>a" .. key, function() execute_command(command) end, { desc = "agent-ls: " .. command })
end
