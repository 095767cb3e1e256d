-- Defines the highlight groups. All are defaults, which a colour scheme or the user may override.
local api = vim.api

local LINKS = {
  AgentLsAccent = "Special",
  AgentLsError = "DiagnosticError",
  AgentLsHeading = "Title",
  AgentLsInlineCode = "String",
  AgentLsKey = "Special",
  AgentLsLink = "Underlined",
  AgentLsMuted = "Comment",
  AgentLsSuccess = "DiagnosticOk",
  AgentLsWarning = "DiagnosticWarn",
  AgentLsAddedSign = "Added",
  AgentLsRemovedSign = "Removed",
}

---Background groups. They are blended with the background of Normal instead of linked to DiffAdd, whose foreground
---often hides syntax highlighting.
---Each entry is { RGB colour, opacity, cterm colour on a dark background, cterm colour on a light one }.
local TINTS = {
  AgentLsAdded = { 0x2ea043, 0.2, 22, 194 },
  AgentLsAddedText = { 0x2ea043, 0.45, 28, 157 },
  AgentLsRemoved = { 0xf85149, 0.18, 52, 224 },
  AgentLsRemovedText = { 0xf85149, 0.42, 88, 217 },
  AgentLsCode = { 0x808080, 0.12, 235, 255 },
  AgentLsPrompt = { 0x6090e0, 0.16, 237, 254 },
}

---Returns the RGB value of `colour` drawn over `base` with `opacity`, from 0 to 1.
local function blend_colours(colour, base, opacity)
  local blended = 0
  for _, unit in ipairs({ 0x10000, 0x100, 1 }) do
    local colour_channel = math.floor(colour / unit) % 256
    local base_channel = math.floor(base / unit) % 256
    blended = blended + unit * math.floor(colour_channel * opacity + base_channel * (1 - opacity))
  end
  return blended
end

local function define_highlights()
  local is_dark = vim.o.background == "dark"
  local base = api.nvim_get_hl(0, { name = "Normal", link = false }).bg or (is_dark and 0x14161b or 0xffffff)
  for name, link in pairs(LINKS) do
    api.nvim_set_hl(0, name, { link = link, default = true })
  end
  for name, tint in pairs(TINTS) do
    api.nvim_set_hl(
      0,
      name,
      { bg = blend_colours(tint[1], base, tint[2]), ctermbg = tint[is_dark and 3 or 4], default = true }
    )
  end
  api.nvim_set_hl(0, "AgentLsTitle", { bold = true, default = true })
end

define_highlights()
api.nvim_create_autocmd(
  "ColorScheme",
  { group = api.nvim_create_augroup("agent-ls.highlights", {}), callback = define_highlights }
)
