-- Each customer's credit limit over time. A run works out again only the customers that the feed has named since.
-- The hook removes the customers that have no version left, and all that is older than the feed's latest reload.
{{ config(
    materialized="incremental",
    incremental_strategy="delete+insert",
    unique_key="id",
    post_hook="
        DELETE FROM {{ this }}
        WHERE valid_from IS NULL
           OR change_sqn < (SELECT min(change_sqn) FROM {{ source('history', 'customers_changes') }})
    ",
) }}

WITH changed AS (
    SELECT id, max(change_sqn) AS change_sqn
    FROM {{ source("history", "customers_changes") }}
    WHERE change_type <> 'reload'
    {% if is_incremental() %}
      AND change_sqn > (SELECT coalesce(max(change_sqn), 0) FROM {{ this }})
    {% endif %}
    GROUP BY id
)

-- A customer with no version left gives one row of NULLs, so that dbt deletes its old rows.
SELECT changed.id, versions.credit_limit, versions.valid_from, versions.valid_to, changed.change_sqn
FROM changed
LEFT JOIN {{ source("history", "customers_versions") }} AS versions ON versions.id = changed.id
