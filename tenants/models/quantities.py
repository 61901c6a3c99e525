"""Columns that hold a quantity in its smallest unit. `format_quantity` writes a value as people type it."""

from datetime import date

from django.db import models

from turnwell.quantities import format_cpu, format_duration, format_memory


class CpuField(models.PositiveIntegerField):
    format_quantity = staticmethod(format_cpu)


class DayField(models.DateField):
    format_quantity = staticmethod(date.isoformat)


class MemoryField(models.PositiveBigIntegerField):
    format_quantity = staticmethod(format_memory)


class SecondsField(models.PositiveIntegerField):
    format_quantity = staticmethod(format_duration)
