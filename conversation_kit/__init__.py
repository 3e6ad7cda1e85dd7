"""An AI chat for Django sites, on Pydantic AI and Channels."""
