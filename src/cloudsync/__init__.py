"""Provision Azure, vSphere and OpenNebula from asyncio."""
