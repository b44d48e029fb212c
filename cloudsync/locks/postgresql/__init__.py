"""The store behind `postgresql://`: exclusion between machines. Needs asyncpg."""
