"""The inspector: pages rendered here, and a small script that keeps them up to date."""
