"""The chat page, in headless Chromium."""
