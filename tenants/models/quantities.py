"""Columns that hold a quantity in its smallest unit, and can spell it as people do."""

from django.db import models

from turnwell.quantities import format_cpu, format_duration, format_memory


class CpuField(models.PositiveIntegerField):
    spell = staticmethod(format_cpu)


class MemoryField(models.PositiveBigIntegerField):
    spell = staticmethod(format_memory)


class SecondsField(models.PositiveIntegerField):
    spell = staticmethod(format_duration)
