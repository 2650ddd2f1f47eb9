"""Watches the model calls that an agent makes itself, so that they are recorded, cached and limited like ours."""
