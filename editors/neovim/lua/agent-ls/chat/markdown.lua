-- Incremental Markdown renderer for streamed text. Each complete line is styled once, so the cost per line does not
-- grow with the reply.
local styled_lines = require("agent-ls.ui.styled_lines")

---@class agent_ls.Markdown
---@field private complete_lines agent_ls.Line[]
---@field private partial_line string The text after the last newline.
---@field private fence? { marker: string, indent: integer, code: table } The open code fence.
---@field private table_rows string[] The rows of the unfinished table that follows `complete_lines`.
local Markdown = {}
Markdown.__index = Markdown

local MAX_TABLE_ROWS = 100
local FILETYPE_ALIASES = { shell = "sh", console = "sh", golang = "go", ["c++"] = "cpp" }

---@return agent_ls.Markdown
function Markdown.new()
  return setmetatable({ complete_lines = {}, partial_line = "", table_rows = {} }, Markdown)
end

---Returns the filetype for `name`, the language or file extension after an opening fence.
---@param name string
---@return string?
local function get_fence_filetype(name)
  name = name:lower():match("^[%w_+-]+")
  return name
    and (FILETYPE_ALIASES[name] or vim.filetype.match({ filename = "code." .. name }) or name:match("^[%w_-]+$"))
end

---Styles `text`, a line outside code blocks, as a heading, quote, rule, list item or paragraph.
---@return agent_ls.Line
local function style_text_line(text)
  local hashes = text:match("^#+ ")
  if hashes then
    local spans = { { 0, #hashes, conceal = "" }, { 0, #text, "AgentLsHeading" } }
    return { text = text, has_markdown = true, spans = spans }
  end
  local quote_column = text:match("^%s*()>")
  if quote_column then
    local quote_span = { quote_column - 1, quote_column, "AgentLsMuted", conceal = "│" }
    return { text = text, has_markdown = true, spans = { quote_span, { 0, #text, "AgentLsMuted" } } }
  elseif text:find("^%-%-%-+%s*$") then
    return { text = text, has_markdown = true, spans = { { 0, #text, "AgentLsMuted" } } }
  end
  local indent, bullet = text:match("^(%s*)([-*+]) ")
  if bullet then
    return { text = text, has_markdown = true, spans = { { #indent, #indent + 1, "AgentLsAccent", conceal = "•" } } }
  end
  local number_marker = text:match("^%s*%d+[.)] ")
  return { text = text, has_markdown = true, spans = number_marker and { { 0, #number_marker, "AgentLsAccent" } } }
end

---Renders the table `rows`, padding the cells so that the columns line up once the markup is concealed.
---@param rows string[]
---@return agent_ls.Line[]
local function align_table(rows)
  local widths = {}
  local grid = {}
  local function get_cell_width(cell)
    return vim.api.nvim_strwidth((cell:gsub("`", ""):gsub("%*%*", "")))
  end
  for index, row in ipairs(rows) do
    local cells = vim.split(row:gsub("\\|", "\1"):match("^%s*|(.-)|?%s*$"), "|", { plain = true })
    grid[index] = { is_separator = row:find("^[%s|:-]+$") and row:find("-", 1, true) }
    for column, cell in ipairs(cells) do
      grid[index][column] = vim.trim((cell:gsub("\1", "\\|")))
      widths[column] =
        math.max(widths[column] or 0, grid[index].is_separator and 0 or get_cell_width(grid[index][column]))
    end
  end
  return vim.tbl_map(function(cells)
    local chunks = {}
    for column, cell in ipairs(cells) do
      local text = cells.is_separator and ("─"):rep(widths[column]) or cell
      local padding = column < #cells and (" "):rep(widths[column] - get_cell_width(text) + 2) or ""
      table.insert(
        chunks,
        { text .. padding, cells.is_separator and "AgentLsMuted" or cells == grid[1] and "AgentLsTitle" or nil }
      )
    end
    return styled_lines.from_chunks(chunks, { has_markdown = true })
  end, grid)
end

---Returns `text` as a styled line, and the fence that is open after it. Does not change `self`.
---@private
---@return agent_ls.Line line
---@return table? fence
function Markdown:style_line(text)
  local indent, marker, info = text:match("^(%s*)(```+)([^`]*)$")
  if not marker then
    indent, marker, info = text:match("^(%s*)(~~~+)(.*)$")
  end
  local fence = self.fence
  if not (fence or marker) then
    return style_text_line(text), nil
  end
  local fence_spans = marker and { { 0, #indent + #marker, conceal = "" }, { 0, #text, "AgentLsMuted" } }
  if not fence then
    local code = { filetype = get_fence_filetype(vim.trim(info)) }
    return { text = text, spans = fence_spans, background = "AgentLsCode" }, {
      marker = marker,
      indent = #indent,
      code = code,
    }
  elseif marker and vim.startswith(marker, fence.marker) and not info:find("%S") and #indent < fence.indent + 4 then
    return { text = text, spans = fence_spans, background = "AgentLsCode" }, nil
  end
  return { text = text, code = fence.code, background = "AgentLsCode" }, fence
end

---Adds the complete line `text`. Table rows are buffered until the table ends or has `MAX_TABLE_ROWS` rows.
---@private
function Markdown:add_line(text)
  if self.fence or not text:find("^%s*|.*|") or #self.table_rows == MAX_TABLE_ROWS then
    self:flush_table()
  else
    table.insert(self.table_rows, text)
    return
  end
  self.complete_lines[#self.complete_lines + 1], self.fence = self:style_line(text)
end

---Aligns the buffered table rows, and moves them to `complete_lines`.
---@private
function Markdown:flush_table()
  if self.table_rows[1] then
    vim.list_extend(self.complete_lines, align_table(self.table_rows))
    self.table_rows = {}
  end
end

---Appends the streamed text `delta`, which may start or end in the middle of a line.
---@param delta string
function Markdown:append(delta)
  local start_index = 1
  for newline_index in delta:gmatch("()\n") do
    self:add_line(((self.partial_line .. delta:sub(start_index, newline_index - 1)):gsub("\r$", "")))
    self.partial_line = ""
    start_index = newline_index + 1
  end
  self.partial_line = self.partial_line .. delta:sub(start_index)
end

---Returns all lines, without leading or trailing blank ones. A complete line is the same table in every call, so that
---callers can detect changes by identity.
---@return agent_ls.Line[] lines
function Markdown:get_lines()
  local result = vim.list_slice(self.complete_lines)
  local rows = vim.list_slice(self.table_rows)
  local continues_table = rows[1] and self.partial_line:find("^%s*|")
  vim.list_extend(result, align_table(vim.list_extend(rows, { continues_table and self.partial_line or nil })))
  if not continues_table then
    table.insert(result, (self:style_line(self.partial_line)))
  end
  while result[1] and not result[#result].text:find("%S") do
    table.remove(result)
  end
  while result[1] and not result[1].text:find("%S") do
    table.remove(result, 1)
  end
  return result
end

return Markdown
