"""One fit: its stages, its folder, how it resumes, and what it reports."""
