-- Opens and closes the chat, and sends messages.
local api = vim.api
local footer = require("agent-ls.chat.footer")
local input = require("agent-ls.chat.input")
local server = require("agent-ls.server")
local transcript = require("agent-ls.chat.transcript")
local view = require("agent-ls.chat.view")
local windows = require("agent-ls.chat.windows")

local M = {}

local transcript_buffer = -1

---Opens the chat in the current tab page, without moving the cursor.
function M.open()
  if windows.get_transcript_window() and windows.get_input_window() then
    return
  end
  local is_new = not api.nvim_buf_is_loaded(transcript_buffer)
  if is_new then
    transcript_buffer = require("agent-ls.ui.scratch").create_buffer("chat")
    vim.bo[transcript_buffer].undolevels = -1
    require("agent-ls.chat.keymaps").map_transcript_keys(transcript_buffer)
  end
  windows.open(transcript_buffer, input.get_buffer())
  input.refresh()
  view.schedule_redraw(true)
  view.redraw()
  if is_new then
    vim.bo[transcript_buffer].filetype = "agent-ls-chat"
  end
end

---Opens the chat, and starts Insert mode at the end of its input.
function M.focus()
  M.open()
  api.nvim_set_current_win(assert(windows.get_input_window()))
  vim.cmd("normal! G")
  vim.cmd("startinsert!")
end

---Closes the chat if it is open, and otherwise opens and focuses it.
function M.toggle()
  if windows.get_transcript_window() then
    vim.cmd.stopinsert()
    windows.close()
  else
    M.focus()
  end
end

---Sends `request`, the argument of `agent-ls.ask`, and opens the chat. Adds the URI of the file that the user is
---editing and, unless the prompt is a slash command, the pending attachments.
---@param request table
function M.send_message(request)
  local is_command = vim.startswith(request.prompt or "", "/")
  local window = windows.find_file_window()
  local root = assert(require("agent-ls.state").root)
  local file_buffer = window and api.nvim_win_get_buf(window)
  if
    not request.uri
    and file_buffer
    and server.is_file_buffer(file_buffer)
    and server.get_project_root(file_buffer) == root
  then
    request.uri = vim.uri_from_bufnr(file_buffer)
  end
  local context = vim.list_extend(request.context or {}, is_command and {} or input.take_attachments())
  request.context = context[1] and context or nil
  if request.prompt then
    input.add_to_history(request.prompt)
  end
  if not transcript.turn then
    footer.pending_message = request.prompt or request.action
  end
  M.open()
  view.schedule_redraw(true)
  require("agent-ls.ui.dialog").mark_user_waiting()
  server.execute_command("ask", request, require("agent-ls.chat.event_handler").fail_turn)
end

return M
