"""What a message holds, and where: its header, its sections and their codes."""
