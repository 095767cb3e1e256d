-- Key mappings for the transcript buffer, and those that it shares with the input buffer.
local api = vim.api
local scratch = require("agent-ls.ui.scratch")
local server = require("agent-ls.server")
local state = require("agent-ls.state")
local transcript = require("agent-ls.chat.transcript")
local view = require("agent-ls.chat.view")
local windows = require("agent-ls.chat.windows")

local M = {}

local NEXT_POSTURE = { ask = "auto", auto = "plan", plan = "ask", full = "ask" }

---Returns `view.get_line_at` for the cursor's row.
local function get_cursor_line()
  return view.get_line_at(vim.fn.line("."))
end

---Expands or folds the block under the cursor. Toggles it if `expanded` is nil.
---@param expanded? boolean
local function set_block_expanded(expanded)
  local _, block, first_row = get_cursor_line()
  if block then
    block.expanded = expanded == nil and not block.expanded or expanded
    transcript.mark_dirty(block)
    if block.kind ~= "text" then
      api.nvim_win_set_cursor(0, { first_row, 0 })
    end
    view.redraw()
  end
end

local function set_all_expanded(expanded)
  for _, block in ipairs(transcript.blocks) do
    block.expanded = expanded
    transcript.mark_dirty(block)
  end
  view.redraw()
end

---Returns the first location under the cursor whose file exists or is loaded: that of a tool call or diff line, a
---`path:line` in the text, or a plain path.
---@return agent_ls.Location?
local function find_location_at_cursor()
  local line = get_cursor_line()
  local word = vim.fn.expand("<cWORD>")
  local candidates = { line.location }
  for _, text in ipairs({ word, line.text }) do
    local path, line_number = text:match("([%w_./~\128-\255-]+):(%d+)")
    vim.list_extend(candidates, { path and { path = path, line = tonumber(line_number) } })
  end
  vim.list_extend(candidates, { { path = (word:match("[%w_./~\128-\255-]+") or ""):gsub("%.$", "") } })
  for _, location in ipairs(candidates) do
    local path = vim.fs.normalize(location.path, { expand_env = false })
    path = vim.startswith(path, "/") and path or vim.fs.joinpath(state.root, path)
    if vim.fn.filereadable(path) == 1 or vim.fn.bufloaded(path) == 1 then
      return { path = path, line = location.line }
    end
  end
end

---Opens the location under the cursor or, if there is none, toggles the block's fold.
local function open_location_or_toggle()
  local location = find_location_at_cursor()
  if location then
    windows.open_file(location.path, location.line)
  else
    set_block_expanded()
  end
end

---Moves to the next prompt if `direction` is 1, or to the previous one if it is -1.
---@param direction 1|-1
local function jump_to_prompt(direction)
  local cursor_row = vim.fn.line(".")
  for row = cursor_row + direction, direction == 1 and vim.fn.line("$") or 1, direction do
    local _, block, first_row = view.get_line_at(row)
    if block and block.kind == "prompt" and row == first_row then
      return vim.cmd(("normal! %dGzt"):format(row))
    end
  end
end

---Yanks the code block at or above the cursor.
local function yank_code_block()
  local row = vim.fn.line(".")
  local last_row = vim.fn.line("$")
  while row > 1 and not (view.get_line_at(row).code and not view.get_line_at(row).code_offset) do
    row = row - 1
  end
  local code = view.get_line_at(row).code
  local top = row
  local bottom = row
  if not code then
    return require("agent-ls.ui.notify")("There is no code block at or above the cursor.")
  end
  while view.get_line_at(top - 1).code == code do
    top = top - 1
  end
  while bottom < last_row and view.get_line_at(bottom + 1).code == code do
    bottom = bottom + 1
  end
  vim.cmd.yank({ range = { top, bottom }, reg = vim.v.register })
end

---Undoes the conversation back to the prompt under the cursor, which the server then returns to the input.
local function edit_prompt()
  local _, block = get_cursor_line()
  if block and block.turn then
    require("agent-ls.commands").send_prompt({ prompt = "/back " .. block.turn })
    require("agent-ls.chat").focus()
  else
    require("agent-ls.ui.notify")("Put the cursor on a prompt that started a turn.")
  end
end

---Maps the keys that both chat buffers have. `modes` applies to <C-c> and <S-Tab>.
---@param buffer integer
---@param modes string|string[]
function M.map_shared_keys(buffer, modes)
  scratch.map_keys(buffer, "n", "q", "Close the chat", windows.close)
  scratch.map_keys(buffer, "n", "g?", "Help", "<Cmd>help agent-ls-keys<CR>")
  scratch.map_keys(buffer, modes, "<C-c>", "Stop the turn", function()
    local is_busy = transcript.turn or require("agent-ls.chat.footer").pending_message
    return is_busy and "<Cmd>Agent cancel<CR>" or "<Esc>"
  end, { expr = true })
  scratch.map_keys(buffer, modes, "<S-Tab>", "Next posture", function()
    if vim.fn.pumvisible() == 1 then
      api.nvim_feedkeys(vim.keycode("<C-p>"), "in", false)
    elseif state.status and server.get_client() then
      require("agent-ls.pickers").change_setting("posture", NEXT_POSTURE[state.status.posture])
    end
  end)
end

---@param buffer integer
function M.map_transcript_keys(buffer)
  local function map_keys(keys, description, action, argument)
    scratch.map_keys(buffer, "n", keys, description, function()
      action(argument)
    end)
  end
  M.map_shared_keys(buffer, "n")
  map_keys("<CR> gf <2-LeftMouse>", "Go to the file, or else fold", open_location_or_toggle)
  map_keys("<Tab> za", "Fold or unfold", set_block_expanded)
  map_keys("zo", "Unfold", set_block_expanded, true)
  map_keys("zc", "Fold", set_block_expanded, false)
  map_keys("zR", "Unfold all", set_all_expanded, true)
  map_keys("zM", "Fold all", set_all_expanded, false)
  map_keys("]]", "Next prompt", jump_to_prompt, 1)
  map_keys("[[", "Previous prompt", jump_to_prompt, -1)
  map_keys("gy", "Yank the code block", yank_code_block)
  map_keys("cc", "Go back to this prompt and edit it", edit_prompt)
  map_keys("i a I A o", "Write a message", require("agent-ls.chat").focus)
end

return M
