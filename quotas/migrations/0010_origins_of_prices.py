from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("quotas", "0009_separate_temporary_quota"),
    ]

    operations = [
        migrations.AddField(
            model_name="poolprice",
            name="correction",
            field=models.PositiveBigIntegerField(default=None, null=True),
        ),
        migrations.AddField(
            model_name="poolprice",
            name="origin",
            field=models.CharField(
                choices=[("set", "Set"), ("scheduled", "Scheduled"), ("earlier", "Earlier")],
                db_default="set",
                default="set",
                max_length=10,
            ),
        ),
        migrations.AddField(
            model_name="poolprice",
            name="uncorrected_amount",
            field=models.FloatField(default=None, null=True),
        ),
    ]
