"""The complete list of what frontends may use from the layers below `app`.

It is split by weight, so that a frontend can start up before the workspace and the engine are imported.
"""
