"""The monitoring pages, for the HTTP port and the control socket. ``pages.py`` lists them, and
``http_server.py`` serves them. Only the two ``http_`` modules import aiohttp, which is slow."""
