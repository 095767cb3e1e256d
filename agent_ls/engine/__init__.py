"""Sessions and their turns. The engine reaches a frontend only through `frontend.Frontend`."""
