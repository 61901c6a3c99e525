from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("experiments", "0007_rename_fields"),
        ("workloads", "0032_live_scheduler"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="series",
            index=models.Index(fields=["key", "value"], name="series_by_value"),
        ),
    ]
