-- Completes slash commands and @file mentions in the chat input as they are typed. The server supplies the candidates.
local api = vim.api
local scratch = require("agent-ls.ui.scratch")
local server = require("agent-ls.server")
local styled_lines = require("agent-ls.ui.styled_lines")

local M = {}

local MAX_DETAIL_COLUMNS = 50

---Returns the current buffer's text up to the cursor, and the cursor's byte column.
local function get_text_before_cursor()
  local row, column = unpack(api.nvim_win_get_cursor(0))
  return table.concat(api.nvim_buf_get_text(0, 0, 0, row - 1, column, {}), "\n"), column
end

---Returns whether the completion menu is open with an item selected.
---@return boolean
function M.has_selected_item()
  return vim.fn.pumvisible() == 1 and vim.fn.complete_info({ "selected" }).selected >= 0
end

---Returns the keys that close the completion menu and keep the text, or "" if the menu is closed.
---@return string keys
function M.get_dismiss_keys()
  return vim.fn.pumvisible() == 1 and "<C-y>" or ""
end

---Requests completions if the cursor follows a slash command or an @mention. Shows them unless the text, buffer or mode
---has changed in the meantime.
local function request_completions(buffer)
  local text, column = get_text_before_cursor()
  if M.has_selected_item() or not (text:find("^/[^\n]*$") or text:find("@%S*$") or text:find('@"[^"\n]*$')) then
    return
  end
  local function show_menu(result)
    local is_current = api.nvim_get_current_buf() == buffer and get_text_before_cursor() == text
    if not is_current or not api.nvim_get_mode().mode:find("^i") or M.has_selected_item() then
      return
    end
    local items = vim.tbl_map(function(option)
      return { word = option.value, menu = styled_lines.truncate_text(option.detail, MAX_DETAIL_COLUMNS), equal = 1 }
    end, result.items)
    if #items == 1 and items[1].word == result.replace then
      items = {}
    end
    if items[1] or vim.fn.pumvisible() == 1 then
      vim.fn.complete(column - #result.replace + 1, items)
    end
  end
  if server.get_client() then
    server.request("complete", { text = text }, show_menu, function() end)
  end
end

---Enables completion in `buffer`, and disables that of other plugins there.
---@param buffer integer
function M.enable(buffer)
  vim.bo[buffer].completeopt = "menuone,noselect"
  vim.b[buffer].completion = false -- For blink.cmp.
  vim.b[buffer].minicompletion_disable = true -- For mini.completion.
  scratch.map_keys(buffer, "i", "<Tab>", "Next completion", function()
    return vim.fn.pumvisible() == 1 and "<C-n>" or "<Tab>"
  end, { expr = true })
  local last_requested_text ---@type string? Avoids a repeated request: opening the menu also fires a change event.
  api.nvim_create_autocmd({ "TextChangedI", "TextChangedP" }, {
    buffer = buffer,
    callback = function()
      local text = get_text_before_cursor()
      if text ~= last_requested_text then
        last_requested_text = text
        request_completions(buffer)
      end
    end,
  })
end

return M
